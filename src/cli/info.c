#include "base/shape.h"
#include "cli/excerpt.h"
#include "cli/print.h"
#include "cli/tell.h"
#include "device/device.h"
#include <inttypes.h>
#include <stdio.h>

static void print_column(const char *role, const char *name, const char *type) {
    char shown[HK_MAX_NAME_BYTES + 1];
    (void)snprintf(shown, sizeof shown, "%s", name);
    hk_disarm(shown, strlen(shown), "");
    printf("%-7s %s (%s)\n", role, shown, type);
}

static void print_table(const hk_table_options *options, hk_snapshot_size size) {
    printf("keys    %" PRIu64 "\nindex   %s\nfile    %.1f MB\n", size.keys, hk_index_name(options->index),
           (double)size.file_bytes / 1e6);
    for (size_t i = 0; i < hk_key_column_count(options); i++)
        print_column("key", hk_key_column_name(options, i), hk_key_column_type(options, i));
    char name[HK_DEFAULT_NAME_BYTES];
    if (!options->columns && options->dim > 1)
        printf("value   %zu unnamed columns (%s)\n", options->dim, hk_dtype_name(options->dtype));
    else
        for (size_t i = 0; i < hk_column_count(options); i++)
            print_column("value", hk_column_name(options, i, name), hk_dtype_name(options->dtype));
}

static hk_status print_devices(const char *wanted) {
    int chosen;
    HK_TRY(hk_device_find(wanted, &chosen));
    for (int device = HK_CPU; device < HK_MAX_GPUS; device++) {
        hk_device_info info;
        if (hk_device_describe(device, &info) != HK_OK) {
            if (device == 0) printf("%s\n", hk_last_error());
            break;
        }
        (void)(device == HK_CPU ? printf("cpu     ") : printf("cuda:%-2d ", device));
        printf("%s, %d %s, %.1f GiB%s\n", info.name, info.processors, device == HK_CPU ? "threads" : "multiprocessors",
               (double)info.memory_bytes / 0x1p30, device == chosen ? "; chosen" : "");
    }
    return HK_OK;
}

static hk_status run(hk_invocation *call) {
    if (!call->operand_count) return print_devices(call->device);
    hk_table *table = NULL;
    hk_snapshot_size size;
    hk_status status = hk_load_excerpt(call, &(hk_sieve){0}, &table, &size);
    if (status == HK_OK) print_table(hk_table_describe(table), size);
    hk_table_close(table);
    return status;
}

const hk_command hk_command_info = {
    .name = "info",
    .operands = "[TABLE]",
    .max_operands = 1,
    .summary = "Show a table's columns and size, or the devices found",
    .details = "Reads the whole file, so it also finds any damage.",
    .run = run,
};
