/* Lets other processes read a device's tables through rings in shared memory, with no call by the owner's program.
 * On a GPU a resident kernel answers them, and a thread only renews its leases; on the CPU that thread answers.
 * The thread sleeps while there is no traffic. Any thread may make these calls at any time; guest.h has the other end.
 *
 *     hk_owner_open(hk_table_device(table), &shared->asleep, &owner);
 *     hk_owner_attach(owner, shared_ring, &guest);
 *     hk_owner_grant(owner, guest, 0, &table->readable);
 *
 * A guest can read only what it was granted. Whatever it writes into its ring, and whether or not it lives, the others
 * are served. An owner does not survive fork. */
#ifndef HK_RESIDENT_OWNER_H
#define HK_RESIDENT_OWNER_H

#include "resident/guest_ring.h"
#include "resident/readable.h"

typedef struct hk_owner hk_owner;

/* `asleep` is a word that guests map too, to wake the owner. They need not be able to write it. */
HK_EXTERN hk_status hk_owner_open(int device, uint32_t *asleep, hk_owner **owner);
/* Detaches every ring. No other call on it may be in progress. NULL is fine. */
HK_EXTERN void hk_owner_close(hk_owner *owner);

/* Clears hk_guest_ring_bytes() at `ring`, which is aligned to a page and which nobody can take away, and serves them.
 * A GPU pins them. HK_ELIMIT: there are HK_MAX_GUESTS already. */
HK_EXTERN hk_status hk_owner_attach(hk_owner *owner, hk_guest_ring *ring, unsigned *guest);
/* The guest's reads then fail, and the memory is the caller's again. On a GPU it waits for the current leases. */
HK_EXTERN void hk_owner_detach(hk_owner *owner, unsigned guest);

/* Lets a guest read a table of the owner's device as `number`, or with NULL stops it. Replacing a grant waits as detach
 * does. Closing a table withdraws its grants. HK_ELIMIT: the number is not below HK_MAX_GRANTS. */
HK_EXTERN hk_status hk_owner_grant(hk_owner *owner, unsigned guest, unsigned number, const hk_readable *table);

/* Withdraws every owner's grants of a table that is about to close. */
HK_EXTERN void hk_owners_forget(const hk_readable *table);

#endif
