"""Makes what MariaDB's dump program writes of a MySQL database loadable by MySQL."""

import re
from collections.abc import Iterable, Iterator

_TABLE = re.compile(rb"CREATE TABLE (`\w+`)")
_GENERATED = re.compile(rb"  ((`\w+` .+?) GENERATED ALWAYS AS .+ STORED.*?)(,?)\n")
_ONLY_FOR_MARIADB = re.compile(rb"/\*M?!999999\\- ")  # MySQL's client takes it for an unknown command.


def loadable_by_mysql(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The rows hold values for generated columns, which MySQL refuses. So those are plain until the rows are in.

    A value is never taken for such a line, since dumps escape newlines. A second pass changes nothing.
    """
    table, alterations = b"", []
    for line in lines:
        if created := _TABLE.match(line):
            table = created[1]
        elif column := _GENERATED.fullmatch(line):
            definition, plain, comma = column.groups()
            alterations.append(b"ALTER TABLE %s MODIFY %s;\n" % (table, definition))
            line = b"  %s%s\n" % (plain, comma)
        elif _ONLY_FOR_MARIADB.match(line):
            continue
        yield line
    yield from alterations
