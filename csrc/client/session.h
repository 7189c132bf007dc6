#include "client.h"
#define ipcrt_session ipcrt_connection
#define ipcrt_session_init ipcrt_connection_init
#define ipcrt_session_inherited ipcrt_connection_inherited
#define ipcrt_session_usable ipcrt_connection_usable
#define ipcrt_session_at_risk ipcrt_connection_at_risk
#define ipcrt_session_append ipcrt_connection_append
#define ipcrt_session_publish ipcrt_connection_publish
#define ipcrt_session_ring ipcrt_connection_ring
#define ipcrt_session_note ipcrt_connection_note
#define ipcrt_session_next_event ipcrt_connection_next_event
#define ipcrt_session_signal ipcrt_connection_signal
#define ipcrt_session_spin ipcrt_connection_spin
#define ipcrt_session_arm ipcrt_connection_arm
#define ipcrt_session_woken ipcrt_connection_woken
#define ipcrt_session_sleep ipcrt_connection_sleep
#define ipcrt_outlet ipcrt_credit
#define ipcrt_outlet_claim ipcrt_credit_claim
#define ipcrt_outlet_spend ipcrt_credit_spend
#define ipcrt_outlet_held ipcrt_credit_held
#define ipcrt_inlet ipcrt_reader
#define ipcrt_inlet_init ipcrt_reader_init
#define ipcrt_inlet_begin ipcrt_reader_begin
#define ipcrt_inlet_peek ipcrt_reader_peek
#define ipcrt_inlet_take ipcrt_reader_take
#define ipcrt_inlet_mark ipcrt_reader_mark
#define patience spin
#define ipcrt_arena_init(a, s, ...) ipcrt_arena_init(a, (s)->lanes, __VA_ARGS__)
