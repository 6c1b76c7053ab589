#!/bin/sh
# Installs the programs that the tests need besides Python, where that takes no password.
# Arguments name further ones, as PROGRAM:PACKAGE.
missing=""
for need in curl:curl ip:iproute2 node:nodejs npm:npm javac:default-jdk-headless mvn:maven \
    ruby:ruby pg_createcluster:postgresql pgbouncer:pgbouncer logrotate:logrotate \
    xz:xz-utils openssl:openssl "$@"; do
    command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
if [ -z "$missing" ]; then
    exit 0
elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update && apt-get install --yes $missing
else
    echo "Some tests cannot run without these Debian packages, or their like:$missing" >&2
fi
