#!/bin/sh
# Every way of posting, with each doorbell write checked. That takes 0.1 ms a WQE, so the transport's other
# tests run only with BELFRY_WIDE=1.
set -eu

data='Any/Transfers.Every*:Any/Transfers.Gather*:Any/Transfers.ZeroCopy*:Any/RemoteAccess.*Fence*:Any/Atomics.Each*'
shared_doorbells='Any/Messages.AHandlerMayReply*:Any/PendingQueue.Keeps*:Any/Flush.Many*'
recovery='Sim/Delivery.CompletesEverything*:Sim/InFlight.FlushWithCancel*:Sim/Initiators.APending*'
filter="$data:$shared_doorbells:$recovery:Sim/Tracing.ShowsEvery*"
[ -z "${BELFRY_WIDE:-}" ] || filter='*'
exec "$(dirname "$0")/run.sh" "$filter" --strict
