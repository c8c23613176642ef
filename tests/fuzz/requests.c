/* Any bytes, sent to a server that has a few keys and tables. The first byte says whether it keeps a log. */
#include "fuzz.h"
#include "server/hosted.h"

#include "server/commands.h"
#include <stdio.h>

void fuzz_requests(hk_span input) {
    bool persists = take_byte(&input) % 8 == 1;
    assert_ok(hosted_start(persists));
    hosted_talk(hk_span_of("MSET key 1 keys 2.5\r\nHK.CREATE table DTYPE uint8 INDEX ordered\r\n"
                           "HK.CREATE cache DIM 2 CAPACITY 2 EVICT lru\r\nHK.PUT table 12345678abcdefgh ab\r\n"));
    hosted_talk(input);
    const char *reply = hosted_talk(hk_span_of("PING\r\n"));
    bool was_shut_down = !*reply;
    if (!was_shut_down) assert_string_equal(reply, "+PONG\r\n");
    assert_ok(hosted_stop());
    if (persists) {
        assert_ok(hosted_start(true));
        assert_ok(hosted_stop());
    }
    hosted_remove_files();
}

/* Each command with its usage as arguments, which shows the fuzzer every word that it knows. */
static void sow_usages(hk_strings *seeds) {
    for (size_t i = 0; i < hk_server_command_count; i++) {
        char line[256];
        (void)snprintf(line, sizeof line, "0%s %s\r\n", hk_server_commands[i].name, hk_server_commands[i].usage);
        for (char *at = line; (at = strpbrk(at, "|[]"));) *at = ' ';
        sow_texts(seeds, 0, (const char *[]){line, NULL});
    }
}

void sow_requests(hk_strings *seeds) {
    sow_usages(seeds);
    sow_texts(
        seeds, 2,
        (const char *[]){
            "*3\r\n$3\r\nSET\r\n$1\r\na\r\n$2\r\n10\r\n*3\r\n$6\r\nINCRBY\r\n$1\r\na\r\n$2\r\n-5\r\n",
            "HELLO 3\r\nWATCH key\r\nMULTI\r\nSET key \"a\\x00\" PX 100 GET\r\nEXPIRE keys 9 GT\r\nEXEC\r\n",
            "SCAN 0 MATCH 'k[a-f]?*' COUNT 5\r\nINCRBYFLOAT keys 1e3\r\nGETEX key EXAT 99\r\nSAVE\r\n",
            "HK.RANGE table 00000000 zzzzzzzz LIMIT 1\r\nHK.RUNNING table 00000000 zzzzzzzz OP mean\r\n",
            "HK.ADDWITH cache aaaaaaaabbbbbbbbcccccccc 123456781234567812345678 INSERT 1\r\nHK.TOPK cache 2\r\n",
            "HK.POOL cache aaaaaaaa 1 OP max\r\nHK.HOLD table ITEMS\r\nHK.FETCH 0 0 8\r\nHK.RESERVE table 999\r\n",
            "HK.RING OPEN 1\r\nHK.RING OWNER\r\nHK.RING GRANT table 0\r\nHK.DROP table\r\nBGSAVE\r\n",
            "HK.CREATE t KEY pair DIM 2 COLUMN a COLUMN b\r\nHK.DESCRIBE t\r\nHK.FLOOR table 12345679 STRICT 1\r\n",
            NULL});
}
