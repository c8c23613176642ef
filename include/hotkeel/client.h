/* The tables of a `hotkeel serve`, from another process. Include <hotkeel/client.h>.
 *
 *     hk_client *client;
 *     hk_table *table;
 *     if (hk_client_open("127.0.0.1:6380", NULL, &client) || hk_client_open_table(client, "items", &table) ||
 *         hk_table_get(table, keys, n, rows, found, NULL, HK_HOST))
 *         fprintf(stderr, "%s\n", hk_last_error());
 *
 * A server's table is an hk_table, and takes every hk_table_* call, with these differences.
 *  - Every call waits, and none can be captured in a CUDA graph. GPU arrays, on any GPU, pass through host memory.
 *    With host arrays the program never starts CUDA.
 *  - hk_table_close drops only the handle, and hk_table_save writes on this machine, from a copy in host memory.
 *  - hk_table_describe names the server's device; hk_table_device gives HK_CPU.
 *  - An input array has at most HK_MAX_SENT_BYTES, and a call's together just under twice that, except in get,
 *    contains, floor and ceil of fixed-size keys and rows.
 *
 * Shared memory. On a Unix socket, get, contains, floor and ceil go through a ring that the server's resident kernel,
 * or on the CPU a thread, answers directly. The results are the same.
 *
 * Threads. Any thread may make any call. Each call in progress has a connection to itself, which later calls reuse.
 * After fork the child makes its own connections; after a server's restart, so does the next call.
 *
 * Failures. HK_EIO: there is no server, the password is wrong (EACCES), the connection was lost, or the reply made no
 * sense (EPROTO); errno says which. HK_ETIMEOUT: the server was silent for too long. If either happens to a write that
 * had been sent, the write may or may not have taken effect, and the message says so. It is never sent twice. A failed
 * call may have written to its outputs, but never past them. */
#ifndef HOTKEEL_CLIENT_H
#define HOTKEEL_CLIENT_H

#include "../hotkeel.h"

typedef struct hk_client hk_client;

#define HK_MAX_SENT_BYTES ((size_t)512 << 20)
#define HK_NO_TIMEOUT SIZE_MAX

typedef struct {
    size_t size; /* sizeof(hk_client_options) */
    const char *password;
    size_t timeout_ms; /* The longest that a call waits with no byte sent or received. Default: 30,000. */
} hk_client_options;

/* Connects to "host", "host:port" or "[IPv6]:port", where the default port is 6380; or to a Unix socket, whose path
 * has a slash or ends in ".sock". `options` may be NULL, and is copied. On failure *client is NULL. */
HK_API hk_status hk_client_open(const char *address, const hk_client_options *options, hk_client **client);

/* Its tables stay usable, and the connections end when the last of those is closed. NULL is fine. */
HK_API void hk_client_close(hk_client *client);

/* Makes a table on the server's device, and opens it. A name has 1 to 255 bytes. HK_EINVAL: the name is taken, unless
 * `exist_ok` is set and that table has the same options; or `options` asks for another device. */
HK_API hk_status hk_client_create_table(hk_client *client, const char *name, const hk_table_options *options,
                                        bool exist_ok, hk_table **table);

/* HK_EINVAL: there is no such table. A handle goes by the name: its calls are HK_EINVAL while that belongs to no table,
 * or to one with other keys or rows. On failure *table is NULL. */
HK_API hk_status hk_client_open_table(hk_client *client, const char *name, hk_table **table);

/* Removes a table and all that it holds. HK_EINVAL: there is no such table, and `missing_ok` is not set. */
HK_API hk_status hk_client_drop_table(hk_client *client, const char *name, bool missing_ok);

/* Gives the tables' names, in order. *n is the capacity in names on entry, and their number on return.
 * HK_ESPACE: *n or names->size was too small, and each now says what it needs. */
HK_API hk_status hk_client_list_tables(hk_client *client, hk_bytes *names, size_t *n);

#endif
