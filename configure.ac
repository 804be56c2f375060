AC_PREREQ([2.69])
AC_INIT([postern], [0.1.0])
AC_CONFIG_SRCDIR([cli/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_LN_S
AC_SYS_LARGEFILE

AC_CHECK_FUNC([close_range], [], [AC_MSG_ERROR([postern needs Linux and glibc 2.34 or later])])
PKG_CHECK_MODULES([DEPS], [libevent_core >= 2.1 libssl >= 3.0 libcrypto >= 3.0 libnftnl libmnl
                           yaml-0.1 libcares >= 1.16 libidn2 libpsl libseccomp >= 2.5 jansson >= 2.14
                           libnghttp2 >= 1.43 yajl >= 2.1 zlib])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AM_CONDITIONAL([WERROR], [test "$enable_werror" = yes])
AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AM_CONDITIONAL([SANITIZERS], [test "$enable_sanitizers" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
