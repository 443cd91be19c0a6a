"""Small Parquet and Arrow files, written with the standard library alone. A column holds text, integers,
floats or conversations, and any value may be None."""

import gzip
import json
import struct

I64, BINARY, LIST, STRUCT = 6, 8, 9, 12
PHYSICAL = {int: 2, float: 5, str: 6}
TURN_FIELDS = ("role", "content", "name")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(value):
    """The type and the bytes of a value. A struct is a dict by field id."""
    if isinstance(value, int):
        return I64, varint(2 * value)
    if isinstance(value, str):
        return BINARY, varint(len(value.encode())) + value.encode()
    if isinstance(value, list):
        return LIST, bytes([0xF0 | STRUCT]) + varint(len(value)) + b"".join(thrift(item)[1] for item in value)
    members = [(number, *thrift(member)) for number, member in value.items()]
    return STRUCT, b"".join(
        bytes([kind]) + varint(2 * number) + data for number, kind, data in members
    ) + b"\0"


def counted(data):
    return struct.pack("<I", len(data)) + data


def runs(numbers):
    return b"".join(bytes([2, number]) for number in numbers)


def packed(value):
    if isinstance(value, str):
        return counted(value.encode())
    return struct.pack("<q" if isinstance(value, int) else "<d", value)


def kind_of(values):
    return type(next(value for value in values if value is not None))


def features(classes):
    return json.dumps({"info": {"features": {name: {"names": names} for name, names in classes.items()}}})


def leaves(name, values):
    """The schema elements of a column, and its leaves' entries: repetition, definition and value."""
    kind = kind_of(values)
    if kind is not list:
        element = {1: PHYSICAL[kind], 3: 1, 4: name} | ({6: 0} if kind is str else {})
        return [element], [[(None, int(value is not None), value) for value in values]]
    elements = [
        {3: 1, 4: name, 5: 1, 6: 3},
        {3: 2, 4: "list", 5: 1},
        {3: 0, 4: "element", 5: len(TURN_FIELDS)},
    ]
    elements += [{1: 6, 3: 1, 4: field, 6: 0} for field in TURN_FIELDS]

    def entries(turns, field):
        found = [(int(i > 0), 2 + (field in turn), turn.get(field)) for i, turn in enumerate(turns or [])]
        return found or [(0, int(turns is not None), None)]

    return elements, [[entry for turns in values for entry in entries(turns, field)] for field in TURN_FIELDS]


def pages(entries, compress, dictionary):
    def page(kind, field, header, body):
        stored = gzip.compress(body, mtime=0) if compress else body
        return thrift({1: kind, 2: len(body), 3: len(stored), field: header})[1] + stored

    repetitions, definitions, values = zip(*entries, strict=True)
    values = [value for value in values if value is not None]
    levels = (b"" if repetitions[0] is None else counted(runs(repetitions))) + counted(runs(definitions))
    header = {1: len(entries), 2: 8 if dictionary else 0, 3: 3, 4: 3}
    if not dictionary:
        return page(0, 5, header, levels + b"".join(map(packed, values)))
    known = list(dict.fromkeys(values))
    first = page(2, 7, {1: len(known), 2: 0}, b"".join(map(packed, known)))
    return first + page(0, 5, header, levels + b"\x08" + runs(map(known.index, values)))


def parquet(columns, classes=None, compress=False, dictionary=False):
    data, schema, chunks = b"PAR1", [{4: "schema", 5: len(columns)}], []
    for name, values in columns.items():
        elements, all_entries = leaves(name, values)
        schema += elements
        for entries in all_entries:
            chunks.append({3: {4: 2 if compress else 0, 5: len(entries), 9: len(data)}})
            data += pages(entries, compress, dictionary)
    metadata = [{1: "huggingface", 2: features(classes or {})}]
    footer = thrift({2: schema, 4: [{1: chunks, 3: len(values)}], 5: metadata})[1]
    return data + footer + struct.pack("<I", len(footer)) + b"PAR1"


def flat(value):
    """Where in its bytes a FlatBuffers value starts, and those. A table is a dict by member, and a tuple is a
    vector of pairs. Every member takes 8 bytes."""
    if isinstance(value, str):
        return 0, counted(value.encode())
    if isinstance(value, tuple):
        return 0, struct.pack("<I", len(value)) + b"".join(struct.pack("<qq", *pair) for pair in value)
    if isinstance(value, list):
        start, head, members, width = 0, struct.pack("<I", len(value)), value, 4
    else:
        slots = [4 + 8 * list(value).index(i) if i in value else 0 for i in range(max(value, default=-1) + 1)]
        start = 4 + 2 * len(slots)
        head, members, width = struct.pack(f"<HH{len(slots)}Hi", start, 0, *slots, start), value.values(), 8
    tail = b""
    for i, member in enumerate(members):
        at, data = (None, b"") if isinstance(member, int) else flat(member)
        distance = member if at is None else (len(members) - i) * width + len(tail) + at
        head += distance.to_bytes(width, "little")
        tail += data
    return start, head + tail


def arrow_array(name, values, nodes, buffers):
    kind = kind_of([*values, ""])
    nodes.append((len(values), values.count(None)))
    present = sum(1 << i for i, value in enumerate(values) if value is not None)
    buffers.append(present.to_bytes(len(values) // 8 + 1, "little"))
    if kind is dict:
        members = [
            arrow_array(key, [turn.get(key) for turn in values], nodes, buffers) for key in TURN_FIELDS
        ]
        return {0: name, 2: 13, 5: members}
    if kind in (int, float):
        buffers.append(b"".join(packed(value or kind()) for value in values))
        return {0: name, 2: 2, 3: {0: 64, 1: 1}} if kind is int else {0: name, 2: 3, 3: {0: 2}}
    parts = [(value or "").encode() if kind is str else value or [] for value in values]
    buffers.append(b"".join(struct.pack("<i", sum(map(len, parts[:i]))) for i in range(len(parts) + 1)))
    if kind is list:
        return {0: name, 2: 12, 5: [arrow_array("item", [x for part in parts for x in part], nodes, buffers)]}
    buffers.append(b"".join(parts))
    return {0: name, 2: 5}


def arrow(columns, classes=None):
    def message(kind, content, body):
        at, data = flat({1: kind, 2: content, 3: len(body)})
        return b"\xff" * 4 + counted(struct.pack("<I", 4 + at) + data) + body

    nodes, buffers = [], []
    fields = [arrow_array(name, values, nodes, buffers) for name, values in columns.items()]
    places = tuple((sum(map(len, buffers[:i])), len(buffer)) for i, buffer in enumerate(buffers))
    schema = {1: fields, 2: [{0: "huggingface", 1: features(classes or {})}]}
    batch = {0: nodes[0][0], 1: tuple(nodes), 2: places}
    return message(1, schema, b"") + message(3, batch, b"".join(buffers)) + b"\xff" * 4 + bytes(4)
