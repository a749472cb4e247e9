-- The parts of an exchange that plain jobs never need.
--#include lib/jobs/lanes
--#include lib/jobs/states
--#include lib/jobs/propagate
--#scope
--#include lib/jobs/sessions
--#include lib/exchange/gates
--#include lib/exchange/timers
--#include lib/exchange/settle

return {
  end_special = end_special, settle = settle, resync = resync, note_progress = note_progress, give_back = give_back,
  weigh = weigh, fire_timers = fire_timers, follow_up = follow_up, wrap_up = wrap_up,
  free_quotas = free_quotas, make_offers = make_offers, used_up = used_up, batch_is_due = batch_is_due, admit = admit,
  peek_at_lanes = peek_at_lanes, close_page = close_page, keep_holds = keep_holds, cut_claim = cut_claim,
}
