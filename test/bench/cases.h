// The kinds of case. A case that the transport does not offer reports nothing.
#pragma once

#include "bench/case.h"
#include "bench/meter.h"

namespace belfry::bench {

void measure_uct_operation(Meter& meter, const Case& measured);
void measure_ucp_operation(Meter& meter, const Case& measured);

void measure_empty_progress(Meter& meter, const Case& measured);
void measure_connecting(Meter& meter, const Case& measured);
void measure_failing(Meter& meter, const Case& measured);
void measure_memory(Meter& meter, const Case& measured);
void measure_limits(Meter& meter, const Case& measured);
void measure_sleeping(Meter& meter, const Case& measured);

}  // namespace belfry::bench
