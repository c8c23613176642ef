# Each build of the CPU's loops, with one thread and with several.
hotkeel_test(scan_test base cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=base HOTKEEL_THREADS=1 TEST_LIGHT=1)
hotkeel_test(scan_test avx2 cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=avx2 HOTKEEL_THREADS=3 TEST_LIGHT=1)
hotkeel_test(scan_floats_test base cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=base HOTKEEL_THREADS=3 TEST_LIGHT=1)
hotkeel_test(scan_floats_test avx2 cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=avx2 HOTKEEL_THREADS=1 TEST_LIGHT=1)
