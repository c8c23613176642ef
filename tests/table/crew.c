#include "crew.h"

static void *work(void *context) {
    worker *self = context;
    for (; self->round < self->rounds && !atomic_load(&self->stop); self->round++) {
        self->step(self);
        atomic_store(&self->started, true);
    }
    return NULL;
}

void crew_start(crew *team, size_t count, worker_step *step, void *shared, size_t rounds) {
    worker *added = team->workers + team->count;
    assert_in_range(team->count += count, 0, MAX_WORKERS);
    for (size_t i = 0; i < count; i++)
        added[i] =
            (worker){i, 0, rounds, shared, (team->seed << 32) + team->count * 1000 + i, stream_open(), .step = step};
    for (size_t i = 0; i < count; i++) assert_int_equal(pthread_create(&added[i].thread, NULL, work, &added[i]), 0);
    for (size_t i = 0; i < count; i++)
        while (rounds == UNTIL_STOPPED && !atomic_load(&added[i].started)) sleep_ms(1);
}

void crew_finish(crew *team) {
    worker *end = team->workers + team->count;
    for (worker *w = team->workers; w < end; w++)
        if (w->rounds != UNTIL_STOPPED) pthread_join(w->thread, NULL);
    for (worker *w = team->workers; w < end; w++) atomic_store(&w->stop, true);
    for (worker *w = team->workers; w < end; w++) {
        if (w->rounds == UNTIL_STOPPED) pthread_join(w->thread, NULL);
        stream_close(w->stream);
    }
    team->count = 0;
}
