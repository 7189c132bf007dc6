/* The client core as one translation unit. */
#include "client/arena.c"
#include "client/inlet.c"
#include "client/outlet.c"
#include "client/pace.c"
#include "client/process.c"
#include "client/session.c"
