# The layout of the official image, for scripts/build-image.sh.
FROM ackcheck/base:local
COPY broker /usr/local
RUN useradd --system --uid 999 redis && install -d -o redis /data
