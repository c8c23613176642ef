#include "server/watch.h"

#include <stdlib.h>

struct hk_watch {
    LIST_ENTRY(hk_watch) in_chain;
    hk_watch *older;
    hk_watcher *watcher;
    uint64_t hash;
};

hk_status hk_watch_add(hk_watches *watches, hk_watcher *watcher, uint64_t hash, int64_t deadline_ms) {
    hk_watch *watch;
    LIST_FOREACH (watch, &watches->chains[hash % HK_WATCH_CHAINS], in_chain)
        if (watch->hash == hash && watch->watcher == watcher) return HK_OK;
    if (watches->count == HK_MAX_WATCHES) return hk_fail(HK_ELIMIT, "at most %d keys are watched", HK_MAX_WATCHES);
    HK_TRY(hk_malloc(1, sizeof *watch, &watch));
    *watch = (hk_watch){.older = watcher->newest, .watcher = watcher, .hash = hash};
    LIST_INSERT_HEAD(&watches->chains[hash % HK_WATCH_CHAINS], watch, in_chain);
    watches->count++;
    watcher->newest = watch;
    if (deadline_ms && (!watcher->deadline_ms || deadline_ms < watcher->deadline_ms))
        watcher->deadline_ms = deadline_ms;
    return HK_OK;
}

void hk_watch_forget(hk_watches *watches, hk_watcher *watcher) {
    for (hk_watch *watch = watcher->newest, *older; watch; watch = older) {
        older = watch->older;
        LIST_REMOVE(watch, in_chain);
        free(watch);
        watches->count--;
    }
    *watcher = (hk_watcher){0};
}

void hk_watch_fire(hk_watches *watches, uint64_t hash) {
    hk_watch *watch;
    LIST_FOREACH (watch, &watches->chains[hash % HK_WATCH_CHAINS], in_chain)
        if (watch->hash == hash) watch->watcher->fired = true;
}

void hk_watch_fire_all(hk_watches *watches) {
    hk_watch *watch;
    for (size_t i = 0; watches->count && i < HK_WATCH_CHAINS; i++)
        LIST_FOREACH (watch, &watches->chains[i], in_chain) watch->watcher->fired = true;
}
