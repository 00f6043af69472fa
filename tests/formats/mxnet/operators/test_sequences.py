import numpy as np

from testkit.mxnet.operator_cases import assert_refused, case, check_exactly, over

OPERATORS = ("SequenceMask", "SequenceLast", "SequenceReverse")
LENGTHS = np.float32([4, 1, 2.7])


@over(
    *(case(op, (4, 3, 2)) for op in OPERATORS),
    *(
        case(op, shape, LENGTHS, use_sequence_length=True)
        for op in OPERATORS
        for shape in [(4, 3, 2), (5, 3, 2, 2)]
    ),
    *(case(op, (4, 3), np.int32([2, 4, 1]), use_sequence_length=True) for op in OPERATORS[:2]),
    *(case(op, (3, 4, 2), LENGTHS, use_sequence_length=True, axis=1) for op in OPERATORS[:2]),
    case("SequenceLast", (3, 4, 2), axis=1),
    case("SequenceMask", (4, 3, 2), np.float32([0, 9, 2]), use_sequence_length=True, value=-1e8),
)
def test_matches_mxnet(op, arrays, attrs):
    check_exactly(op, arrays, attrs)


@over(
    *(
        case(op, (4, 2, 2), LENGTHS, use_sequence_length=True, because="lengths has shape")
        for op in OPERATORS
    ),
    *(
        case(op, (3, 3, 2), LENGTHS, use_sequence_length=True, because="(out of bounds|outside its table)")
        for op in OPERATORS[1:]
    ),
    case("SequenceMask", (4, 3, 3), LENGTHS, use_sequence_length=True, axis=2, because="first two axes"),
    case("SequenceLast", (4, 3), use_sequence_length=True, because="second input"),
)
def test_refuses(op, arrays, attrs):
    assert_refused(op, arrays, attrs)
