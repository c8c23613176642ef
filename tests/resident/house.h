/* An owner on the device under test, its rings, and guests in processes of their own. */
#ifndef HK_TESTS_RESIDENT_HOUSE_H
#define HK_TESTS_RESIDENT_HOUSE_H

#include "resident/guest.h"
#include "resident/owner.h"
#include "stock.h"

#include <sys/types.h>

typedef struct {
    hk_owner *owner;
    uint32_t *asleep;
    int asleep_descriptor;
} house;

typedef struct {
    house *home;
    hk_guest_ring *ring;
    int descriptor;
    unsigned guest;
} lodging;

void house_open(house *home);
void house_close(house *home);

/* Attaches a ring, and grants it `goods` as number 0 unless that is NULL. */
void lodging_open(lodging *place, house *home, const stock *goods);
void lodging_grant(lodging *place, unsigned number, const stock *goods);
void lodging_close(lodging *place);

/* A guest, and the grant that stock_check reads through it. */
typedef struct {
    hk_guest guest;
    unsigned number;
    uint64_t random;
} visitor;

/* For a guest in this process. */
void visitor_open(visitor *self, const lodging *place);
stock_reader visitor_read;
hk_status visitor_check(visitor *self, const stock *goods, size_t n);
/* Sends any header of a possible length, with a true checksum, and waits for the answer that it must get. */
hk_status visitor_forge(visitor *self, unsigned packet, uint64_t header, const uint64_t *payload, bool *refused);

/* Forks a guest, which maps the ring for itself and exits with the status that `act` gives. */
typedef hk_status visitor_act(visitor *self, const stock *goods);
pid_t visitor_fork(const lodging *place, visitor_act *act, const stock *goods);
/* Gives its exit status, or 128 and the signal that ended it. */
int visitor_join(pid_t pid);

/* Waits until the guest has rung so many more times. */
void lodging_await_rings(const lodging *place, uint64_t count);
void nap_ms(unsigned ms);

#endif
