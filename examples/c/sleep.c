/* Tensorhold from C: weights under a tag go to sleep, which frees their GPU memory, and wake at the same address.
 *
 *     cc -std=c99 sleep.c $(pkg-config --cflags --libs tensorhold) */

#include <tensorhold/c.h>

#include <stdio.h>
#include <stdlib.h>

static void check(tensorhold_status status)
{
    if (status != TENSORHOLD_OK)
    {
        fprintf(stderr, "%s\n", tensorhold_last_error());
        exit(EXIT_FAILURE);
    }
}

static void report(char const* moment)
{
    tensorhold_stats stats;
    check(tensorhold_get_stats(0, &stats));
    printf("%s: %zu MiB on the GPU, %zu MiB asleep\n", moment, stats.live_bytes >> 20, stats.sleeping_bytes >> 20);
}

int main(void)
{
    int devices = 0;
    tensorhold_stream stream = NULL;
    void* weights = NULL;

    check(tensorhold_device_count(&devices));
    printf("Tensorhold %s sees %d GPUs\n", tensorhold_version(), devices);
    if (devices == 0)
    {
        return EXIT_SUCCESS;
    }

    check(tensorhold_stream_create(0, &stream));
    check(tensorhold_define_tag("weights", 1, TENSORHOLD_NO_LIMIT));
    check(tensorhold_allocate_with(0, (size_t)16 << 20, 0, "weights", stream, &weights));
    report("loaded");

    check(tensorhold_sleep("weights", 1));
    report("asleep");

    check(tensorhold_wake_on_stream("weights", stream));
    check(tensorhold_stream_synchronize(0, stream));
    report("awake");

    check(tensorhold_free(weights, stream));
    check(tensorhold_stream_destroy(stream));
    return EXIT_SUCCESS;
}
