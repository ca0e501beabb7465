"""The tables of ExecuTorch's flatbuffer, each with its fields in slot order.

A field's type is a `struct` code, "str", "bytes", another table, or one of those in brackets for a vector. "union" is
a table whose kind the field before it gives. None marks a field that toolgen neither reads nor writes.
"""

from enum import IntEnum

TABLES: dict[str, dict[str, str | None]] = {
    "Program": {
        "version": "I", "execution_plan": "[ExecutionPlan]", "constant_buffer": "[Buffer]",
        "backend_delegate_data": "[Buffer]", "segments": "[DataSegment]", "constant_segment": "SubsegmentOffsets",
        "mutable_data_segments": "[SubsegmentOffsets]", "named_data": "[NamedData]",
    },
    "ExecutionPlan": {
        "name": "str", "container_meta_type": "ContainerMetadata", "values": "[EValue]", "inputs": "[i]",
        "outputs": "[i]", "chains": "[Chain]", "operators": "[Operator]", "delegates": "[BackendDelegate]",
        "non_const_buffer_sizes": "[q]",
    },
    "ContainerMetadata": {"encoded_inp_str": "str", "encoded_out_str": "str"},
    "Buffer": {"storage": "bytes"},
    "DataSegment": {"offset": "Q", "size": "Q"},
    "SubsegmentOffsets": {"segment_index": "I", "offsets": "[Q]"},
    "NamedData": {"key": "str", "segment_index": "I"},
    "BackendDelegate": {"id": "str"},
    "Operator": {"name": "str", "overload": "str"},
    "Chain": {"inputs": "[i]", "outputs": "[i]", "instructions": "[Instruction]", "stacktrace": "[FrameList]"},
    "Instruction": {"instr_args_type": "B", "instr_args": "KernelCall"},
    "KernelCall": {"op_index": "i", "args": "[i]"},
    "FrameList": {"items": "[Frame]"},
    "Frame": {"filename": "str", "lineno": "i", "name": "str", "context": "str"},
    "EValue": {"val_type": "B", "val": "union"},
    "Null": {},
    "Int": {"int_val": "q"},
    "Bool": {"bool_val": "?"},
    "Double": {"double_val": "d"},
    "String": {"string_val": "str"},
    "IntList": {"items": "[q]"},
    "DoubleList": {"items": "[d]"},
    "BoolList": {"items": "[?]"},
    "TensorList": {"items": "[i]"},
    "OptionalTensorList": {"items": "[i]"},
    "Tensor": {
        "scalar_type": "b", "storage_offset": None, "sizes": "[i]", "dim_order": "[B]", "requires_grad": None,
        "data_buffer_idx": "I", "allocation_info": "AllocationDetails", "layout": None, "shape_dynamism": "b",
        "extra_tensor_info": "ExtraTensorInfo",
    },
    "AllocationDetails": {"memory_id": "I", "memory_offset_low": "I", "memory_offset_high": "I"},
    "ExtraTensorInfo": {"mutable_data_segments_idx": "Q", "fully_qualified_name": None, "location": "b"},
}  # fmt: skip

# The kinds of EValue. Each is the name of its table.
Kind = IntEnum("Kind", "Null Int Bool Double Tensor String IntList DoubleList BoolList TensorList OptionalTensorList")
KERNEL_CALL = 1  # the only kind of instruction in a straight-line program
