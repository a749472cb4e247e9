-- Defines and returns the functions that an exchange of plain jobs never calls. It is the body of the loader in
-- `slow_path.lua`.
--#include lib/jobs/lanes
--#include lib/jobs/states
--#include lib/jobs/propagate
--#scope
--#include lib/jobs/sessions
--#include lib/exchange/gates
--#include lib/exchange/timers
--#include lib/exchange/settle

return {
  complete_with_details = complete_with_details, settle = settle, resync = resync, save_progress = save_progress, requeue = requeue,
  measure_bytes = measure_bytes, fire_timers = fire_timers, propagate_changes = propagate_changes, flush_changes = flush_changes,
  free_quotas = free_quotas, update_turns = update_turns, is_exhausted = is_exhausted, batch_is_due = batch_is_due, admit = admit,
  peek_at_lanes = peek_at_lanes, close_page = close_page, save_holds = save_holds, cut_claim = cut_claim,
}
