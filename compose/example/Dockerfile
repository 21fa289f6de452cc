# Stands in for both official images of examples/compose, Python's and PostgreSQL's.
# The tests also run their relays with its socat.
FROM ackcheck/example-base:local
COPY broker /opt/example
RUN ln -s python3 /usr/bin/python && rm /usr/lib/python3*/EXTERNALLY-MANAGED
ENV PYTHONPATH=/opt/example/lib PGDATA=/var/lib/postgresql/data
EXPOSE 5432
CMD ["sh", "/opt/example/postgres.sh"]
