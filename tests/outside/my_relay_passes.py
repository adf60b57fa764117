"""A Relay pass as a user would write it."""

from tvm import relay


@relay.transform.function_pass(opt_level=0)
class Swap:
    def __init__(self, op):
        self.op = op

    def transform_function(self, function, mod, context):
        op = self.op

        class Rewriter(relay.ExprMutator):
            def visit_call(self, call):
                call = super().visit_call(call)
                return relay.Call(call.op, list(call.args)[::-1]) if call.op == relay.op.get(op) else call

        return Rewriter().visit(function)
