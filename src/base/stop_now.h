/* A plain SIGTERM asks the engine's ranks to save and leave. One that sigqueue() sends with this
 * value in sival_int tells a rank that there is no point: another has failed. */
#ifndef MUSTER_BASE_STOP_NOW_H
#define MUSTER_BASE_STOP_NOW_H

enum {
    STOP_NOW_VALUE = 0x6D737472
};

#endif
