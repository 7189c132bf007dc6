/* The client core as one translation unit. */
#include "client/connection.c"
#include "client/credit.c"
#include "client/pace.c"
#include "client/process.c"
#include "client/reader.c"
#include "client/send.c"
#include "client/wait.c"
