#!/bin/sh
# Every way of posting, with each doorbell write checked. That takes 0.1 ms a WQE, so the tests that only add
# volume are left to `run.sh 'Any/*' --strict`.
set -eu

data='Any/Transfers.Every*:Any/Transfers.Gather*:Any/Transfers.ZeroCopy*:Any/RemoteAccess.*Fence*:Any/Atomics.Each*'
shared_doorbells='Any/Messages.AHandlerMayReply*:Any/PendingQueue.Keeps*:Any/Flush.Many*'
recovery='Sim/Delivery.CompletesEverything*:Sim/InFlight.FlushWithCancel*:Sim/Initiators.APending*'
exec "$(dirname "$0")/run.sh" "$data:$shared_doorbells:$recovery:Sim/Tracing.ShowsEvery*" --strict
