/* A scripted server sends wrong replies: each is an error, and nothing is written past the caller's arrays. */
#include "served.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#define DESCRIPTION "*4\r\n$3\r\nkey\r\n$5\r\nint64\r\n$5\r\ndtype\r\n$5\r\nuint8\r\n"

/* Answers each command with the next reply, then hangs up. Commands are short, and arrive whole. */
typedef struct {
    int listener;
    const char *replies[4];
} script;

static void *play(void *context) {
    const script *s = context;
    char command[1024];
    int fd = accept(s->listener, NULL, NULL);
    shutdown(s->listener, SHUT_RDWR); /* A client that connects again is refused. */
    for (const char *const *reply = s->replies; *reply && recv(fd, command, sizeof command, 0) > 0; reply++)
        send(fd, *reply, strlen(*reply), MSG_NOSIGNAL);
    close(fd);
    return NULL;
}

typedef hk_status attempt(hk_table *table);

static hk_status try_reply(const char *description, const char *reply, attempt *call) {
    char address[32];
    script s = {listen_on_loopback(address), {"+PONG\r\n", description, reply}};
    pthread_t thread;
    hk_client *client;
    hk_table *table;
    assert_int_equal(pthread_create(&thread, NULL, play, &s), 0);
    assert_ok(hk_client_open(address, &(hk_client_options){sizeof(hk_client_options), .timeout_ms = 5000}, &client));
    hk_status status = hk_client_open_table(client, "t", &table);
    if (status == HK_OK) status = call(table);
    int cause = errno;
    hk_table_close(table);
    hk_client_close(client);
    pthread_join(thread, NULL);
    close(s.listener);
    errno = cause;
    return status;
}

static hk_status get_two(hk_table *table) {
    uint8_t rows[8] = "........", found[8] = "........";
    hk_status status = hk_table_get(table, (int64_t[]){1, 2}, 2, rows, found, NULL, HK_HOST);
    assert_memory_equal(rows + 2, "......", 6);
    assert_memory_equal(found + 2, "......", 6);
    return status;
}

static hk_status put_one(hk_table *table) { return hk_table_put(table, &(int64_t){1}, 1, "a", HK_HOST); }

static void wrong_replies_are_errors(void **state) {
    static const char *const replies[] = {
        "*2\r\n$3\r\nabc\r\n$2\r\nab\r\n",
        "*2\r\n$2\r\nab\r\n$7\r\nabcdefg\r\n",
        "*2\r\n$1\r\na\r\n$2\r\nab\r\n",
        "*2\r\n$2\r\nabcdef\r\n$2\r\nab\r\n",
        "*2\r\n$-1\r\n$2\r\nab\r\n",
        "*2\r\n$18446744073709551615\r\nab\r\n",
        "*2\r\n:2\r\n:2\r\n",
        "*3\r\n$2\r\nab\r\n$2\r\nab\r\n$2\r\nab\r\n",
        "*0\r\n",
        "+OK\r\n",
        "\r\n",
        "\n",
        "-SPACE 9 9 more\r\n",
        "HTTP/1.1 400 Bad Request\r\n\r\n",
    };
    assert_ok(try_reply(DESCRIPTION, "*2\r\n$2\r\nab\r\n$2\r\nab\r\n", get_two));
    for (size_t i = 0; i < HK_COUNT(replies); i++) {
        hk_status status = try_reply(DESCRIPTION, replies[i], get_two);
        if (status != HK_EIO || errno != EPROTO) fail_msg("reply %zu gave %d: %s", i, status, hk_last_error());
    }
    static char endless[100000];
    assert_status(try_reply(DESCRIPTION, memset(endless, '+', sizeof endless - 1), get_two), HK_EIO);
}

static void wrong_descriptions_are_errors(void **state) {
    static const char *const descriptions[] = {
        "*1\r\n$3\r\nkey\r\n",
        "*2\r\n$3\r\ndim\r\n$20\r\n18446744073709551615\r\n",
        "*2\r\n$5\r\ndtype\r\n$4\r\nbool\r\n",
        "*4\r\n$3\r\ndim\r\n$1\r\n9\r\n$6\r\ncolumn\r\n$1\r\na\r\n",
        "*2\r\n$999999\r\n",
        "*99999999999\r\n",
    };
    for (size_t i = 0; i < HK_COUNT(descriptions); i++) {
        hk_status status = try_reply(descriptions[i], NULL, get_two);
        if (status != HK_EIO || errno != EPROTO) fail_msg("description %zu gave %d: %s", i, status, hk_last_error());
    }
}

static void a_write_whose_reply_is_lost_is_not_sent_again(void **state) {
    assert_status(try_reply(DESCRIPTION, "*", put_one), HK_EIO);
    assert_non_null(strstr(hk_last_error(), "outcome of the write is unknown"));
    assert_status(try_reply(DESCRIPTION, "-OOM full\r\n", put_one), HK_ENOMEM);
    assert_string_equal(hk_last_error(), "full");
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_replies_are_errors),
        cmocka_unit_test(wrong_descriptions_are_errors),
        cmocka_unit_test(a_write_whose_reply_is_lost_is_not_sent_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
