/* Notices: what C has to tell Python, in order. Any layer adds them, and the scan then returns. */
#include "util.h"

struct notices notices;

bool ipcrt_next_notice(struct ipcrt_notice *notice) {
    if (notices.read == notices.count) {
        notices.count = notices.read = 0;
        return false;
    }
    *notice = notices.at[notices.read++];
    return true;
}
