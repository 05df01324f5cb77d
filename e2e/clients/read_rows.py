"""Prints a query's rows as pymssql reads them, or with --time how many there were and how long they took."""

import sys
import time

import pymssql


def shown(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return "NULL" if value is None else str(value)


def main() -> None:
    host, port, database, user, password, sql, *options = sys.argv[1:]
    with pymssql.connect(host, user, password, database, port=port, autocommit=True) as connection:
        cursor = connection.cursor()
        began = time.perf_counter()
        cursor.execute(sql)
        count = 0
        while rows := cursor.fetchmany(1000):
            count += len(rows)
            if not options:
                print("\n".join("|".join(map(shown, row)) for row in rows))
        if options:
            print(count, time.perf_counter() - began)


if __name__ == "__main__":
    main()
