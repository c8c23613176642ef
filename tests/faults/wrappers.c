/* tests.cmake has the linker wrap the first argument of each WRAP here. */
#include "faults.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define WRAP(name, Result, parameters, result) \
    Result __real_##name parameters;           \
    Result __wrap_##name parameters { return result; }

static bool lacks(fault_kind kind, const char *call, size_t bytes) {
    return faults_strike(kind, call) || (!ledger_affords(bytes) && (errno = ENOMEM));
}

/* ---- Host memory ---- */

static void *taken(void *memory, size_t bytes, const char *call) {
    ledger_add(memory, bytes, call);
    return memory;
}

static void *given(void *memory) {
    ledger_remove(memory);
    return memory;
}

#define WRAP_HOST(name, parameters, arguments, bytes) \
    WRAP(name, void *, parameters,                    \
         lacks(FAULT_HOST, #name, bytes) ? NULL : taken(__real_##name arguments, bytes, #name))

WRAP_HOST(malloc, (size_t bytes), (bytes), bytes)
WRAP_HOST(calloc, (size_t count, size_t each), (count, each), hk_size_mul(count, each))
WRAP_HOST(realloc, (void *memory, size_t bytes), (given(memory), bytes), bytes)
WRAP_HOST(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), bytes)
WRAP_HOST(strdup, (const char *text), (text), strlen(text) + 1)
WRAP_HOST(strndup, (const char *text, size_t most), (text, most), strnlen(text, most) + 1)
WRAP(free, void, (void *memory), __real_free(given(memory)))

WRAP(pthread_create, int, (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     faults_strike(FAULT_HOST, "pthread_create") ? EAGAIN : __real_pthread_create(thread, how, run, argument))

static void *mapped(void *mapping, size_t bytes) {
    if (mapping != MAP_FAILED) ledger_map((ptrdiff_t)bytes);
    return mapping;
}

WRAP(mmap, void *, (void *at, size_t bytes, int access, int flags, int fd, off_t offset),
     lacks(FAULT_HOST, "mmap", bytes) ? MAP_FAILED : mapped(__real_mmap(at, bytes, access, flags, fd, offset), bytes))
WRAP(munmap, int, (void *at, size_t bytes), __real_munmap(mapped(at, -bytes), bytes))
/* The library only moves a mapping onto another, which the kernel unmaps before it can run short. */
WRAP(mremap, void *, (void *at, size_t bytes, size_t more, int flags, void *place),
     faults_strike(FAULT_HOST, "mremap") ? (munmap(place, more), MAP_FAILED)
                                         : mapped(__real_mremap(at, bytes, more, flags, place), -bytes))

/* ---- Files and sockets ---- */

#define WRAP_SYSTEM(name, kind, Result, parameters, arguments) \
    WRAP(name, Result, parameters, faults_strike(kind, #name) ? -1 : __real_##name arguments)

WRAP_SYSTEM(open, FAULT_FILE, int, (const char *path, int flags, mode_t mode), (path, flags, mode))
WRAP_SYSTEM(openat, FAULT_FILE, int, (int at, const char *path, int flags, mode_t mode), (at, path, flags, mode))
WRAP_SYSTEM(mkdir, FAULT_FILE, int, (const char *path, mode_t mode), (path, mode))
WRAP_SYSTEM(memfd_create, FAULT_FILE, int, (const char *name, unsigned flags), (name, flags))
WRAP_SYSTEM(read, FAULT_FILE, ssize_t, (int fd, void *data, size_t bytes), (fd, data, bytes))
WRAP_SYSTEM(pread, FAULT_FILE, ssize_t, (int fd, void *data, size_t bytes, off_t at), (fd, data, bytes, at))
WRAP_SYSTEM(write, FAULT_FILE, ssize_t, (int fd, const void *data, size_t bytes), (fd, data, bytes))
WRAP_SYSTEM(pwrite, FAULT_FILE, ssize_t, (int fd, const void *data, size_t bytes, off_t at), (fd, data, bytes, at))
WRAP_SYSTEM(pwritev, FAULT_FILE, ssize_t, (int fd, const struct iovec *parts, int n, off_t at), (fd, parts, n, at))
WRAP_SYSTEM(ftruncate, FAULT_FILE, int, (int fd, off_t bytes), (fd, bytes))
WRAP_SYSTEM(fchmod, FAULT_FILE, int, (int fd, mode_t mode), (fd, mode))
WRAP_SYSTEM(renameat, FAULT_FILE, int, (int at, const char *from, int in, const char *to), (at, from, in, to))
WRAP_SYSTEM(linkat, FAULT_FILE, int, (int at, const char *from, int in, const char *to, int flags),
            (at, from, in, to, flags))
WRAP_SYSTEM(unlink, FAULT_FILE, int, (const char *path), (path))
WRAP_SYSTEM(unlinkat, FAULT_FILE, int, (int at, const char *path, int flags), (at, path, flags))
WRAP(fsync, int, (int fd), -faults_strike(FAULT_FILE, "fsync"))
WRAP(fdatasync, int, (int fd), -faults_strike(FAULT_FILE, "fdatasync"))
WRAP(opendir, DIR *, (const char *path), faults_strike(FAULT_FILE, "opendir") ? NULL : __real_opendir(path))
WRAP(fopen, FILE *, (const char *path, const char *mode),
     faults_strike(FAULT_FILE, "fopen") ? NULL : __real_fopen(path, mode))

WRAP_SYSTEM(socket, FAULT_SOCKET, int, (int family, int type, int protocol), (family, type, protocol))
WRAP_SYSTEM(connect, FAULT_SOCKET, int, (int fd, const struct sockaddr *to, socklen_t length), (fd, to, length))
WRAP_SYSTEM(send, FAULT_SOCKET, ssize_t, (int fd, const void *data, size_t bytes, int flags), (fd, data, bytes, flags))
WRAP_SYSTEM(sendmsg, FAULT_SOCKET, ssize_t, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
WRAP_SYSTEM(recvmsg, FAULT_SOCKET, ssize_t, (int fd, struct msghdr *message, int flags), (fd, message, flags))

/* ---- CUDA ---- */

#ifdef HK_WITH_CUDA
enum { CUDA_OUT_OF_MEMORY = 2 };

static _Thread_local bool was_refused;

static int made(int error, void *const *thing, size_t bytes, const char *call) {
    if (!error) ledger_add(*thing, bytes, call);
    return error;
}

#define WRAP_CUDA(name, parameters, arguments, out, bytes)                      \
    WRAP(name, int, parameters,                                                 \
         (was_refused = lacks(FAULT_DEVICE, #name, bytes)) ? CUDA_OUT_OF_MEMORY \
                                                           : made(__real_##name arguments, out, bytes, #name))

WRAP_CUDA(cudaMalloc, (void **out, size_t bytes), (out, bytes), out, bytes)
WRAP_CUDA(cudaMallocManaged, (void **out, size_t bytes, unsigned flags), (out, bytes, flags), out, bytes)
WRAP_CUDA(cudaHostAlloc, (void **out, size_t bytes, unsigned flags), (out, bytes, flags), out, bytes)
WRAP_CUDA(cudaMallocFromPoolAsync, (void **out, size_t bytes, void *pool, void *stream), (out, bytes, pool, stream),
          out, bytes)
WRAP_CUDA(cudaHostRegister, (void *memory, size_t bytes, unsigned flags), (memory, bytes, flags), &memory, 0)
WRAP_CUDA(cudaMemPoolCreate, (void **out, const void *properties), (out, properties), out, 0)
WRAP_CUDA(cudaEventCreateWithFlags, (void **out, unsigned flags), (out, flags), out, 0)
WRAP_CUDA(cudaStreamCreateWithPriority, (void **out, unsigned flags, int priority), (out, flags, priority), out, 0)
WRAP(cudaFree, int, (void *memory), __real_cudaFree(given(memory)))
WRAP(cudaFreeHost, int, (void *memory), __real_cudaFreeHost(given(memory)))
WRAP(cudaFreeAsync, int, (void *memory, void *stream), __real_cudaFreeAsync(given(memory), stream))
WRAP(cudaHostUnregister, int, (void *memory), __real_cudaHostUnregister(given(memory)))
WRAP(cudaEventDestroy, int, (void *event), __real_cudaEventDestroy(given(event)))
WRAP(cudaStreamDestroy, int, (void *stream), __real_cudaStreamDestroy(given(stream)))
/* The device layer trims its pool and tries once more; this makes the first failure stand. */
WRAP(cudaMemPoolTrimTo, int, (void *pool, size_t bytes),
     was_refused ? CUDA_OUT_OF_MEMORY : __real_cudaMemPoolTrimTo(pool, bytes))
#endif
