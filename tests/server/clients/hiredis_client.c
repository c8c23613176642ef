/* hiredis, as an application uses it, against the server at a port. Prints each reply on a line. */
#include <hiredis/hiredis.h>
#include <stdio.h>
#include <stdlib.h>

static void print(const redisReply *reply) {
    if (reply->type == REDIS_REPLY_INTEGER) printf("%lld ", reply->integer);
    if (reply->type == REDIS_REPLY_NIL) printf("nil ");
    for (size_t i = 0; reply->str && i < reply->len; i++) putchar(reply->str[i] ? reply->str[i] : '0');
    if (reply->str) putchar(' ');
    for (size_t i = 0; i < reply->elements; i++) print(reply->element[i]);
}

int main(int argc, char **argv) {
    redisContext *server = argc == 2 ? redisConnect("127.0.0.1", (int)strtol(argv[1], NULL, 10)) : NULL;
    if (!server || server->err) return 1;
    redisAppendCommand(server, "SET %b %b", "k\0y", (size_t)3, "v\0l", (size_t)3);
    redisAppendCommand(server, "MGET %b none", "k\0y", (size_t)3);
    const char *const commands[] = {"MULTI", "INCR n", "INCRBY n 41", "EXEC", "DEL n none", "INCR"};
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) redisAppendCommand(server, commands[i]);
    for (size_t i = 0; i < 2 + sizeof commands / sizeof *commands; i++) {
        void *reply;
        if (redisGetReply(server, &reply) != REDIS_OK) return 1;
        print(reply);
        putchar('\n');
        freeReplyObject(reply);
    }
    redisFree(server);
    return 0;
}
