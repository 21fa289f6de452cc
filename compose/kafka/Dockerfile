# The layout of the official image, for scripts/build-image.sh.
FROM ackcheck/java:local
COPY broker/lib /opt/kafka/libs
RUN useradd --uid 1000 appuser && install -d -o appuser /var/lib/kafka/data
USER appuser
