/* However a save ends, its path names a whole snapshot. The linker sends the library's file calls through this file. */
#include "sample.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const sample before = {{.dtype = HK_INT32}, .keys = 10};
static const sample after = {{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .keys = 1000};

static struct plan {
    size_t fail_at; /* Counting calls from 1; 0 is never. */
    bool by_kill;
    bool no_unnamed_files;
    void (*while_writing)(void);
    size_t calls;
    char order[64]; /* A letter for each call but writes. */
} plan;

static bool fails(const char *letter) {
    if (strlen(plan.order) + 1 < sizeof plan.order) strcat(plan.order, letter);
    if (++plan.calls != plan.fail_at) return false;
    if (plan.by_kill) (void)raise(SIGKILL);
    errno = ENOSPC;
    return true;
}

ssize_t __real_pwrite(int fd, const void *data, size_t bytes, off_t offset);
ssize_t __wrap_pwrite(int fd, const void *data, size_t bytes, off_t offset) {
    if (plan.while_writing && plan.calls == 0) plan.while_writing();
    return fails("") ? -1 : __real_pwrite(fd, data, hk_min(bytes, 8000), offset);
}

int __real_fsync(int fd);
int __wrap_fsync(int fd) {
    struct stat file;
    return fstat(fd, &file) || fails(S_ISDIR(file.st_mode) ? "D" : "F") ? -1 : __real_fsync(fd);
}

int __real_renameat(int from_folder, const char *from, int to_folder, const char *to);
int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to) {
    return fails("R") ? -1 : __real_renameat(from_folder, from, to_folder, to);
}

int __real_openat(int folder, const char *path, int flags, ...);
int __wrap_openat(int folder, const char *path, int flags, mode_t mode) {
    if ((flags & O_TMPFILE) != O_TMPFILE || !plan.no_unnamed_files) return __real_openat(folder, path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}

static hk_status save(const sample *s, const char *device, const char *path, struct plan how) {
    hk_table *table = sample_make(s, device);
    plan = how;
    hk_status status = hk_table_save(table, path);
    int cause = errno;
    hk_table_close(table);
    errno = cause;
    return status;
}

static hk_status save_plainly(const sample *s, const char *path) { return save(s, NULL, path, (struct plan){0}); }

static void the_file_is_synced_then_renamed_then_its_folder_synced(void **unused) {
    assert_ok(save_plainly(&before, "t.hk"));
    assert_string_equal(plan.order, "FRD");
}

static void a_full_disk_at_any_step_leaves_one_whole_file(void **unused) {
    for (int named = 0; named < 2; named++) {
        assert_ok(save_plainly(&before, "t.hk"));
        size_t step = 1;
        for (; save(&after, NULL, "t.hk", (struct plan){.fail_at = step, .no_unnamed_files = named}) != HK_OK; step++) {
            assert_int_equal(errno, ENOSPC);
            assert_non_null(strstr(hk_last_error(), strerror(ENOSPC)));
            sample_expect_file(strstr(hk_last_error(), "was replaced") ? &after : &before, "t.hk");
            assert_int_equal(count_files("."), 1);
        }
        assert_true(step > 10);
        sample_expect_file(&after, "t.hk");
    }
}

static void a_real_write_error_leaves_the_old_file(void **unused) {
    assert_ok(save_plainly(&before, "t.hk"));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    (void)signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, usual.rlim_max});
    hk_status status = save_plainly(&after, "t.hk");
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_status(status, HK_EIO);
    sample_expect_file(&before, "t.hk");
    assert_int_equal(count_files("."), 1);
}

static bool is_killed_saving(size_t step) {
    pid_t child = fork();
    if (!child) _exit(save(&after, "cpu", "t.hk", (struct plan){.fail_at = step, .by_kill = true}));
    int result;
    assert_int_equal(waitpid(child, &result, 0), child);
    assert_true(result == 0 || WTERMSIG(result) == SIGKILL);
    return result != 0;
}

static void a_killed_saver_leaves_one_whole_file(void **unused) {
    assert_ok(save(&after, "cpu", "t.hk", (struct plan){0}));
    size_t renaming = plan.calls - 1, step = 1;
    assert_ok(save_plainly(&before, "t.hk"));
    int unnamed = open(".", O_TMPFILE | O_WRONLY, 0600);
    for (; is_killed_saving(step); step++) {
        sample_expect_file(step > renaming ? &after : &before, "t.hk");
        /* The draft has a name only for the instant before its renaming. */
        if (unnamed >= 0 && step < renaming) assert_int_equal(count_files("."), 1);
    }
    assert_int_equal(step, renaming + 2);
    close(unnamed);
}

static hk_table *table_being_saved;

static void *look_up(void *found) {
    hk_table_contains(table_being_saved, &(int64_t){0}, 1, found, HK_HOST);
    return NULL;
}

static void read_from_another_thread(void) {
    static uint8_t found;
    pthread_t reader;
    pthread_create(&reader, NULL, look_up, &found);
    assert_int_equal(pthread_timedjoin_np(reader, NULL, &(struct timespec){.tv_sec = time(NULL) + 30}), 0);
    assert_true(found);
}

static void reads_go_on_in_the_middle_of_a_save(void **unused) {
    table_being_saved = sample_make(&before, NULL);
    plan = (struct plan){.while_writing = read_from_another_thread};
    assert_ok(hk_table_save(table_being_saved, "t.hk"));
    hk_table_close(table_being_saved);
}

static struct stat status_of(const char *path) {
    struct stat file;
    assert_int_equal(lstat(path, &file), 0);
    return file;
}

static void permissions_are_kept(void **unused) {
    umask(027);
    assert_ok(save_plainly(&before, "t.hk"));
    assert_int_equal(status_of("t.hk").st_mode & 0777, 0640);
    bool given_away = chown("t.hk", 1, 1) == 0;
    assert_int_equal(chmod("t.hk", 0604), 0);
    assert_ok(save_plainly(&after, "t.hk"));
    assert_int_equal(status_of("t.hk").st_mode & 0777, 0604);
    assert_int_equal(status_of("t.hk").st_uid, given_away ? 1 : geteuid());
}

static void links_are_followed_and_stay(void **unused) {
    assert_false(mkdir("real", 0777) || symlink("real/next", "link") || symlink("t.hk", "real/next"));
    assert_ok(save_plainly(&before, "link"));
    assert_ok(save_plainly(&after, "link"));
    assert_true(S_ISLNK(status_of("link").st_mode) && S_ISLNK(status_of("real/next").st_mode));
    sample_expect_file(&after, "real/t.hk");
    assert_int_equal(count_files("real"), 2);
}

static void only_regular_files_are_replaced(void **unused) {
    assert_false(mkfifo("fifo", 0666) || mkdir("folder", 0777) || symlink("loop", "loop"));
    static const char *const paths[] = {"fifo", "folder", "loop", "absent/t.hk", "absent/", ""};
    for (size_t i = 0; i < HK_COUNT(paths); i++) assert_status(save_plainly(&before, paths[i]), HK_EIO);
    assert_true(S_ISFIFO(status_of("fifo").st_mode));
    assert_int_equal(count_files("."), 3);
}

#define IN_OWN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_empty_folder, remove_folder)

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        IN_OWN_FOLDER(the_file_is_synced_then_renamed_then_its_folder_synced),
        IN_OWN_FOLDER(a_full_disk_at_any_step_leaves_one_whole_file),
        IN_OWN_FOLDER(a_real_write_error_leaves_the_old_file),
        IN_OWN_FOLDER(a_killed_saver_leaves_one_whole_file),
        IN_OWN_FOLDER(reads_go_on_in_the_middle_of_a_save),
        IN_OWN_FOLDER(permissions_are_kept),
        IN_OWN_FOLDER(links_are_followed_and_stay),
        IN_OWN_FOLDER(only_regular_files_are_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
