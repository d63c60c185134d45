"""Protobuf classes for the fields of CEL's `cel/expr/syntax.proto` that Sayso reads, under their published names.

They are declared here because CEL's Python library has no generated classes. The package that has them, `xds-protos`,
overwrites files of `opentelemetry-proto` with old versions, which breaks the export of traces.
"""

from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

_MESSAGES = {  # each field's number and type
    "ParsedExpr": {"expr": (2, "Expr")},
    "Expr": {
        "const_expr": (3, "Constant"),
        "ident_expr": (4, "Ident"),
        "select_expr": (5, "Select"),
        "call_expr": (6, "Call"),
        "list_expr": (7, "CreateList"),
        "struct_expr": (8, "CreateStruct"),
        "comprehension_expr": (9, "Comprehension"),
    },
    "Constant": {
        "null_value": (1, "int32"),
        "bool_value": (2, "bool"),
        "int64_value": (3, "int64"),
        "uint64_value": (4, "uint64"),
        "double_value": (5, "double"),
        "string_value": (6, "string"),
    },
    "Ident": {"name": (1, "string")},
    "Select": {"operand": (1, "Expr"), "field": (2, "string"), "test_only": (3, "bool")},
    "Call": {"target": (1, "Expr"), "function": (2, "string"), "args": (3, "repeated Expr")},
    "CreateList": {"elements": (1, "repeated Expr")},
    "CreateStruct": {"entries": (2, "repeated Entry")},
    "Entry": {"map_key": (3, "Expr"), "value": (4, "Expr")},
    "Comprehension": {
        "iter_var": (1, "string"),
        "iter_range": (2, "Expr"),
        "accu_var": (3, "string"),
        "accu_init": (4, "Expr"),
        "loop_step": (6, "Expr"),
        "result": (7, "Expr"),
    },
}
_ONEOFS = {"Expr": "expr_kind", "Constant": "constant_kind"}
"""The messages whose fields above are all in one `oneof`, with its name."""


def _parsed_expr_class() -> Any:
    file = FileDescriptorProto(name="syntax.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        if message_name in _ONEOFS:
            message.oneof_decl.add(name=_ONEOFS[message_name])
        for name, (number, declared) in fields.items():
            label, _, type_name = declared.rpartition(" ")
            field = message.field.add(name=name, number=number, label=f"LABEL_{(label or 'optional').upper()}")
            if type_name in _MESSAGES:
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
            if message.oneof_decl:
                field.oneof_index = 0
    pool = DescriptorPool()  # a pool of its own cannot clash with messages that the application has loaded
    return GetMessageClass(pool.AddSerializedFile(file.SerializeToString()).message_types_by_name["ParsedExpr"])


ParsedExpr = _parsed_expr_class()
