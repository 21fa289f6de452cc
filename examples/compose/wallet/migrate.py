"""Makes the wallet's tables."""

from database import connect

with connect() as database:
    database.execute("CREATE TABLE IF NOT EXISTS seen (payment uuid PRIMARY KEY)")
    database.execute("CREATE TABLE IF NOT EXISTS credits (payment uuid, cents bigint)")
