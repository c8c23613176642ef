/* Calls and replies between any two PEs, of any length, apart from the collectives. Each PE has a box for every PE's
 * call and one for every PE's reply. A caller has one call at a time with each owner, so a reply tells it that its
 * box is free, and the next call tells the owner. Only a letter longer than a box needs receipts.
 *
 * Nothing here waits. One thread at a time sends calls and receives replies, and one does the reverse. */
#ifndef HK_CLUSTER_MAIL_H
#define HK_CLUSTER_MAIL_H

#include "coll/idle.h"
#include "wire/wire.h"

typedef enum { HK_CALLS, HK_REPLIES, HK_MAIL_KINDS } hk_mail_kind;

typedef enum {
    HK_RUN,
    HK_RUN_AND_COUNT, /* An aggregate, whose reply ends with the counts of the same moment. */
    HK_RUN_IN_TURN,   /* Every PE sends one of these or a pass, and they run in order of rank. */
    HK_PASS,
    HK_LEAVE, /* The caller has closed its handle. */
    HK_FAILED /* A reply of one part: the error's line. */
} hk_errand;

typedef struct {
    uint64_t bytes; /* The whole letter's; set by hk_mail_send. */
    uint32_t table;
    uint16_t errand, verb;
} hk_label;

/* Collective, and harmless to repeat. */
HK_EXTERN hk_status hk_mail_open(void);
/* Tells every PE that this one answers no more calls. */
HK_EXTERN void hk_mail_say_gone(void);
HK_EXTERN bool hk_mail_is_gone(int pe);
HK_EXTERN void hk_mail_close(void);

/* It rings when a letter of that kind arrives, or when there is room for more of one going the other way. */
HK_EXTERN hk_alarm *hk_mail_alarm(hk_mail_kind awaited);

/* Copies the parts. It can fail only if they are longer than an error's line. Push until the answer comes. */
HK_EXTERN hk_status hk_mail_send(hk_mail_kind kind, int pe, hk_label label, const hk_span *parts, size_t count);

/* These two give whether anything moved. */
HK_EXTERN bool hk_mail_push(hk_mail_kind kind, int pe);
HK_EXTERN bool hk_mail_pull(hk_mail_kind kind, int pe);

/* The label of a letter that has arrived whole, or NULL. It and the parts last until hk_mail_drop. */
HK_EXTERN const hk_label *hk_mail_arrived(hk_mail_kind kind, int pe);
/* HK_ENOMEM: there was no room for it. */
HK_EXTERN hk_status hk_mail_read(hk_mail_kind kind, int pe, hk_message *message);
HK_EXTERN void hk_mail_drop(hk_mail_kind kind, int pe);

#endif
