// fmt's implementation, compiled once. Its shared library would be a run-time dependency of every process
// that we are loaded into, and its header-only mode costs seconds in each file, as std::format does.
#include <fmt/format-inl.h>

namespace fmt::detail {

template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
template void vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);

}  // namespace fmt::detail
