# The layout of the official image, for scripts/build-image.sh.
FROM ackcheck/base:local
COPY broker /usr/local
