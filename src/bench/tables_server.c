/* Reads by the C client from a `hotkeel serve` of the benchmark's own, through shared memory. */
#include "bench/tables.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WARM_UP_CALLS = 2000, REPEATS = 8000, START_MS = 20000 };

static pid_t start_server(int gpu, const char *socket) {
    char device[32] = "cpu";
    if (gpu != HK_CPU) (void)snprintf(device, sizeof device, "cuda:%d", gpu);
    pid_t pid = fork();
    if (pid) return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    execl("/proc/self/exe", "hotkeel", "serve", "--no-persist", "--port", "0", "--socket", socket, "--device", device,
          NULL);
    _exit(2);
}

static hk_status connect_when_ready(hk_rig *rig, const char *socket) {
    hk_client_options options = {.size = sizeof options, .password = getenv("HOTKEEL_PASSWORD")};
    for (int ms = 0; ms < START_MS && access(socket, F_OK) != 0; ms++) usleep(1000);
    usleep(10000); /* It listens just after it binds. */
    return hk_client_open(socket, &options, &rig->client);
}

static hk_status time_gets(hk_rig_batch *batch) {
    for (int call = 0; call < WARM_UP_CALLS; call++) {
        batch->sample.seed++;
        HK_TRY(hk_rig_look_up_and_check(batch, HK_ROWS_PLAIN));
    }
    return hk_bench_time_host(hk_rig_next_keys, hk_rig_get, batch, REPEATS, &batch->rig->result.timing);
}

hk_status hk_time_served_gets(hk_rig *rig) {
    char folder[] = "/tmp/hotkeel-bench-XXXXXX", socket[sizeof folder + 8];
    if (!mkdtemp(folder)) return hk_fail(HK_EIO, "cannot make %s: %s", folder, strerror(errno));
    (void)snprintf(socket, sizeof socket, "%s/socket", folder);
    hk_rig_batch batch = {0};
    pid_t server = start_server(rig->bench->queue.device, socket);
    hk_status status = server < 0 ? hk_fail(HK_ENOMEM, "cannot start a process") : connect_when_ready(rig, socket);
    if (status == HK_OK) status = hk_rig_fill(rig, rig->current->shape->keys);
    if (status == HK_OK) status = hk_rig_open_batch(rig, HK_ON_HOST, rig->current->n, &batch);
    if (status == HK_OK) status = time_gets(&batch);
    hk_rig_close_batch(&batch);
    hk_rig_close_table(rig);
    hk_client_close(rig->client);
    rig->client = NULL;
    if (server > 0 && kill(server, SIGTERM) == 0) waitpid(server, NULL, 0);
    (void)unlink(socket);
    (void)rmdir(folder);
    return status;
}
