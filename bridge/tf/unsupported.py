"""Operators that are deliberately unsupported, by category, each with a hint."""

from bridge.tf.registry import registry


def _expand_names(names: str, *suffixes: str) -> list[str]:
    return [name + suffix for name in names.split() for suffix in ("", *suffixes)]


_SCATTERS = "Update Add Sub Mul Div Min Max NdUpdate NdAdd NdSub NdMin NdMax"
VARIABLE_WRITES = frozenset(
    _expand_names(
        "Assign AssignAdd AssignSub AssignVariableOp AssignAddVariableOp AssignSubVariableOp "
        "CountUpTo ResourceCountUpTo StridedSliceAssign ResourceStridedSliceAssign "
        "RngSkip RngReadAndSkip"
    )
    + [f"{kind}Scatter{way}" for kind in ("", "Resource") for way in _SCATTERS.split()]
)
STRING_PRODUCERS = frozenset(
    _expand_names(
        "AsString DecodeBase64 EncodeBase64 EncodeJpeg EncodePng ReadFile ReduceJoin RegexReplace "
        "ShardedFilename StaticRegexReplace StringFormat StringJoin StringLower StringNGrams "
        "StringStrip StringUpper Substr UnicodeEncode UnicodeTranscode UnsortedSegmentJoin"
    )
)
STRING_HASHES = frozenset(_expand_names("StringToHashBucket", "Fast", "Strong"))
_STRING_CONSUMERS = _expand_names(
    "DecodeAndCropJpeg DecodeBmp DecodeCSV DecodeGif DecodeImage DecodeJpeg DecodePaddedRaw "
    "DecodePng DecodeRaw DecodeWav ParseSingleExample ParseSingleSequenceExample ParseTensor "
    "RegexFullMatch StaticRegexFullMatch StringLength StringToNumber UnicodeDecode "
    "UnicodeDecodeWithOffsets UnicodeScript"
) + _expand_names("ParseExample ParseSequenceExample SparseCross StringSplit", "V2")
TABLES = frozenset(
    _expand_names(
        "HashTable InitializeTable InitializeTableFromTextFile MutableDenseHashTable "
        "MutableHashTable MutableHashTableOfTensors",
        "V2",
    )
)
TABLE_READS = frozenset(_expand_names("LookupTableFind LookupTableSize", "V2"))
_TABLE_UPDATES = _expand_names(
    "LookupTableExport LookupTableImport LookupTableInsert LookupTableRemove",
    "V2",
)
QUEUES = frozenset(
    _expand_names("FIFOQueue Iterator PaddingFIFOQueue RandomShuffleQueue", "V2")
    + _expand_names("AnonymousIterator", "V2", "V3")
    + _expand_names("IteratorFromStringHandle OneShotIterator", "V2")
)
_PIPELINES = _expand_names(
    "QueueDequeue QueueDequeueMany QueueDequeueUpTo ReaderRead", "V2"
) + _expand_names("IteratorGetNext IteratorGetNextAsOptional IteratorGetNextSync MakeIterator")

registry.mark_unsupported(
    *VARIABLE_WRITES,
    hint="The operator keeps state between calls, in a variable. "
    "If that is the seed of a random layer, export a call with training=False.",
)
registry.mark_unsupported(
    *STRING_PRODUCERS, *STRING_HASHES, *_STRING_CONSUMERS, hint="Strings are not supported."
)
registry.mark_unsupported(
    *TABLES,
    *TABLE_READS,
    *_TABLE_UPDATES,
    hint="Lookup tables are supported only with fixed, numeric contents.",
)
registry.mark_unsupported(*QUEUES, *_PIPELINES, hint="Input pipelines are not supported.")
registry.mark_unsupported(
    *_expand_names("RaggedTensorFromVariant RaggedTensorToVariant"),
    hint="Ragged tensors inside variants are not supported.",
)
registry.mark_unsupported(
    *_expand_names("Restore Save", "V2"),
    *("MergeV2Checkpoints", "WriteFile"),
    hint="A converted model neither reads nor writes files.",
)
registry.mark_unsupported(
    *("EagerPyFunc", "PyFunc", "PyFuncStateless"),
    hint="The operator calls Python code, which the file does not contain.",
)
