AC_INIT([Belfry], [0.1.0], [], [belfry])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_SRCDIR([src/mlx5/wqe.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CXX
AC_PROG_RANLIB
AC_SUBST([ARFLAGS], [cr])
AM_PROG_AR
AC_LANG([C++])
PKG_PROG_PKG_CONFIG

CXX="$CXX -std=c++23"
dnl By the library's version, so that clang passes when it uses GCC 16's, as contrib/fuzz has it do.
AC_MSG_CHECKING([for GCC 16 or later])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <version>]], [[static_assert(_GLIBCXX_RELEASE >= 16);]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([GCC 16 or later is missing: name it with CXX=, or see docs/getting-started.md])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

BELFRY_CHECK_UCX

BELFRY_REQUIRE([infiniband/verbs.h], [libibverbs], [libibverbs-dev])
dnl UCX's prefix may hold an rdma-core of its own, which then comes first.
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$UCX_CPPFLAGS $CPPFLAGS"
AC_CHECK_DECL([ibv_query_gid_ex], [],
  [AC_MSG_ERROR([rdma-core is too old: Belfry is tested with version 44 and later])],
  [#include <infiniband/verbs.h>])
CPPFLAGS=$saved_CPPFLAGS
BELFRY_REQUIRE([infiniband/mlx5dv.h], [libmlx5], [libibverbs-dev])
BELFRY_REQUIRE([fmt/core.h], [fmt], [libfmt-dev])
BELFRY_REQUIRE([CLI/Version.hpp], [CLI11], [libcli11-dev])
BELFRY_REQUIRE([nlohmann/json_fwd.hpp], [nlohmann-json], [nlohmann-json3-dev])

AC_ARG_ENABLE([tests],
  [AS_HELP_STRING([--enable-tests], [require the libraries that `make check' needs])])
AS_IF([test "$enable_tests" = yes], [
  BELFRY_REQUIRE([gtest/gtest.h], [GoogleTest], [libgtest-dev])
  BELFRY_REQUIRE([gmock/gmock.h], [GoogleMock], [libgmock-dev])
  BELFRY_REQUIRE([rapidcheck.h], [RapidCheck], [librapidcheck-dev])
  BELFRY_REQUIRE([re2/re2.h], [RE2], [libre2-dev])
  BELFRY_REQUIRE([valgrind/callgrind.h], [Valgrind], [valgrind])
])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
