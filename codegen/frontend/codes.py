"""The catalogue of problems that reading a spec can find. A code never changes its meaning.

Codes from 900 up belong to the stages after the front end.
"""

from enum import Enum, unique


@unique
class Code(Enum):
    # Text
    SYNTAX = "E001"
    STRAY_CHARACTER = "E002"
    RESERVED_WORD = "E003"
    MISPLACED = "E004"
    # Names
    UNKNOWN_NAME = "E101"
    REDECLARED = "E102"
    WRONG_KIND = "E103"
    NOT_AVAILABLE = "E104"
    CIRCULAR = "E105"
    # The interface
    UNKNOWN_TYPE = "E201"
    MIXED_GENERIC = "E202"
    UNBOUND_GENERIC = "E203"
    UNBOUND_SIZE = "E204"
    BAD_SHAPE = "E205"
    BAD_INITIAL = "E206"
    SCALAR_TYPE = "E207"
    INCOMPLETE_OP = "E208"
    # Expressions
    WRONG_RANK = "E301"
    NOT_AN_INTEGER = "E302"
    WRONG_ARGUMENTS = "E303"
    NOT_AN_AXIS = "E304"
    WIDE_RANKING = "E305"
    ZERO_DIVISOR = "E306"
    NUMBER_RANGE = "E307"
    BAD_SOLVE = "E320"
    # Loops
    RANGE_ALONG_AXIS = "E401"
    BAD_TILING = "E402"
    BAD_POSITIONS = "E403"
    VAR_ALONG_INNER_AXIS = "E404"
    # Reads and writes
    MISSING_AXIS = "E501"
    WRITE_TO_INPUT = "E502"
    NEVER_WRITTEN = "E503"
    READ_BEFORE_WRITE = "E504"
    READS_OWN_OUTPUT = "E505"
    READ_AFTER_STORE = "E506"
    RACE = "E507"
    READ_RACE = "E508"
    BAD_ADD = "E509"
    NO_STORE = "E510"
    # Checking and scheduling
    UNKNOWN_CHOICE = "E601"
    REPEATED_SETTING = "E602"
    BAD_VALUE = "E603"
    MISSING_SETTING = "E604"
    UNMET_REQUIRE = "E605"
    BAD_LEADERBOARD = "E606"
    BAD_SAMPLE = "E607"
    # Composition
    BAD_USE = "E701"
    CALL_MISMATCH = "E702"
    # Gradients
    BAD_GRAD = "E751"
    BAD_BACKWARD = "E752"
    # Limits
    TOO_LARGE = "E801"
    TOO_DEEP = "E802"
    TOO_MUCH_WORK = "E803"
    TOO_MANY_ERRORS = "E804"
    # Warnings
    IDLE_PRECISION = "W001"
    UNREAD_TMP = "W002"
    FLOAT_POWER = "W003"
    DOUBTFUL_BITS = "W004"
