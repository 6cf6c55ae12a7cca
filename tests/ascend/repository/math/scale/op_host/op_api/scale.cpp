#error This is no part of the operator.
