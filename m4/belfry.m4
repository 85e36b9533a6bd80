# BELFRY_REQUIRE(HEADER, NAME, DEBIAN-PACKAGE)
AC_DEFUN([BELFRY_REQUIRE], [
  AC_MSG_CHECKING([for $2])
  AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <$1>]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([$2 is missing: no <$1> (Debian: $3)])])
])

# Sets UCX_PREFIX, UCX_MINOR, UCX_CPPFLAGS and UCX_LDFLAGS.
AC_DEFUN([BELFRY_CHECK_UCX], [
  AC_ARG_WITH([ucx], [AS_HELP_STRING([--with-ucx=DIR], [build for the UCX installed under DIR])])
  AS_CASE([$with_ucx],
    [''|yes], [UCX_PREFIX=$($PKG_CONFIG --variable=prefix ucx 2>/dev/null)],
    [no], [AC_MSG_ERROR([Belfry cannot be built without UCX])],
    [UCX_PREFIX=$(cd "$with_ucx" 2>/dev/null && pwd)
     AS_IF([test ! -f "$UCX_PREFIX/include/uct/api/version.h"],
       [AC_MSG_ERROR([UCX is missing: no include/uct/api/version.h under $with_ucx])])])

  AS_CASE([$UCX_PREFIX], [''|/usr], [UCX_PREFIX=/usr], [
    ucx_libdir=$UCX_PREFIX/lib
    AS_IF([test -e "$UCX_PREFIX/lib64/libuct.so"], [ucx_libdir=$UCX_PREFIX/lib64])
    UCX_CPPFLAGS="-isystem $UCX_PREFIX/include"
    dnl A RUNPATH, which not every linker writes by default, yields to LD_LIBRARY_PATH as the user's programs do.
    UCX_LDFLAGS="-L$ucx_libdir -Wl,--enable-new-dtags,-rpath,$ucx_libdir"
  ])

  saved_CPPFLAGS=$CPPFLAGS
  CPPFLAGS="$UCX_CPPFLAGS $CPPFLAGS"
  BELFRY_REQUIRE([uct/api/version.h], [UCX], [libucx-dev])
  AC_MSG_CHECKING([the version of UCX])
  AC_COMPUTE_INT([ucx_major], [UCT_VERNO_MAJOR], [[#include <uct/api/version.h>]])
  AC_COMPUTE_INT([UCX_MINOR], [UCT_VERNO_MINOR], [[#include <uct/api/version.h>]])
  AC_MSG_RESULT([$ucx_major.$UCX_MINOR])
  CPPFLAGS=$saved_CPPFLAGS

  AS_CASE([$ucx_major.$UCX_MINOR], [1.1@<:@3-9@:>@|1.20|1.22], [],
    [AC_MSG_ERROR([UCX $ucx_major.$UCX_MINOR is not supported: Belfry knows 1.13 to 1.20 and 1.22])])

  AC_SUBST([UCX_PREFIX])
  AC_SUBST([UCX_MINOR])
  AC_SUBST([UCX_CPPFLAGS])
  AC_SUBST([UCX_LDFLAGS])
])
