#include "tool/version.h"

namespace belfry::tool {

unsigned built_for_ucx_minor() { return BELFRY_UCX_MINOR; }

std::string version_text() {
  return "belfry " PACKAGE_VERSION " for UCX 1." + std::to_string(built_for_ucx_minor());
}

}  // namespace belfry::tool
