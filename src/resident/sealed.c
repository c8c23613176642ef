#include "resident/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static hk_status refused(const char *what) {
    return hk_fail(errno == ENOMEM ? HK_ENOMEM : HK_EIO, "cannot %s shared memory: %s", what, strerror(errno));
}

static hk_status map(int descriptor, size_t bytes, bool writable, void *out) {
    void *memory = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) return refused("map");
    memcpy(out, &memory, sizeof memory);
    return HK_OK;
}

static hk_status seal(int descriptor, bool others_write) {
    /* Linux before 5.1 lacks this seal. A guest can then delay the waking of an idle owner, by a second at most. */
    if (!others_write && fcntl(descriptor, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0 && errno != EINVAL)
        return refused("seal");
    return fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 ? HK_OK : refused("seal");
}

hk_status hk_sealed_create(size_t bytes, bool others_write, void *out, int *descriptor) {
    void *memory = NULL;
    int made = memfd_create("hotkeel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (made < 0) return refused("make");
    hk_status status = ftruncate(made, (off_t)bytes) == 0 ? map(made, bytes, true, &memory) : refused("make");
    if (status == HK_OK) status = seal(made, others_write);
    if (status != HK_OK) {
        hk_sealed_unmap(memory, bytes);
        close(made);
        return status;
    }
    memcpy(out, &memory, sizeof memory);
    *descriptor = made;
    return HK_OK;
}

hk_status hk_sealed_map(int descriptor, size_t bytes, bool writable, void *out) {
    struct stat file;
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(descriptor, &file) != 0 || (size_t)file.st_size < bytes)
        return hk_fail(HK_EINVAL, "the shared memory is not sealed at the size expected");
    return map(descriptor, bytes, writable, out);
}

void hk_sealed_unmap(const void *memory, size_t bytes) {
    if (memory) munmap((void *)memory, bytes);
}
