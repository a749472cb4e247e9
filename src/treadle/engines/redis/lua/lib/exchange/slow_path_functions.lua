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
  admit = admit,
  batch_is_due = batch_is_due,
  close_page = close_page,
  complete_with_details = complete_with_details,
  cut_claim = cut_claim,
  decline = decline,
  fire_timers = fire_timers,
  flush_changes = flush_changes,
  free_quotas = free_quotas,
  is_exhausted = is_exhausted,
  measure_bytes = measure_bytes,
  peek_at_lanes = peek_at_lanes,
  propagate_changes = propagate_changes,
  resync = resync,
  save_holds = save_holds,
  save_progress = save_progress,
  settle = settle,
  update_turns = update_turns,
}
