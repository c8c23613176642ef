/* The keys that clients WATCH. A key is known by its 64-bit hash; a collision would only make a client try again. */
#ifndef HK_SERVER_WATCH_H
#define HK_SERVER_WATCH_H

#include "base/base.h"
#include <sys/queue.h>

enum { HK_WATCH_CHAINS = 1 << 14, HK_MAX_WATCHES = 1 << 20 };

typedef struct hk_watch hk_watch;

/* Both start as zero. */
typedef struct {
    LIST_HEAD(, hk_watch) chains[HK_WATCH_CHAINS];
    size_t count;
} hk_watches;

typedef struct {
    hk_watch *newest;
    bool fired;
    int64_t deadline_ms; /* The earliest of its keys', or 0. */
} hk_watcher;

hk_status hk_watch_add(hk_watches *watches, hk_watcher *watcher, uint64_t hash, int64_t deadline_ms);
void hk_watch_forget(hk_watches *watches, hk_watcher *watcher);

void hk_watch_fire(hk_watches *watches, uint64_t hash);
void hk_watch_fire_all(hk_watches *watches);

#endif
