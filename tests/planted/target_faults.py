"""A fault in `subtract` that shows on one target alone. PLANTED_TARGET names the target."""

# Words that only this target's description holds. The two C targets have one description.
MARKS = {
    "llvm-threads": "num-cores",
    "c": '"kind":"c"',
    "c-asan": '"kind":"c"',
    "aarch64": "+neon",
    "aarch64-sve": "+sve",
    "riscv64": "riscv64",
    "opencl": "opencl",
    "cuda": "cuda",
}


def plant(name):
    import tvm
    from tvm import te, topi
    from tvm.relax.transform.legalize_ops.common import register_legalize

    def reads_past_the_end(a, b):
        """The result is right, since what it reads there is only compared, and both arms are equal."""

        def element(*index):
            beyond = a(*index[:-1], index[-1] + 1)
            return te.if_then_else(beyond == 77, a[index] - b[index], b[index] * -1 + a[index])

        return te.compute(a.shape, element)

    def does_not_compile(a, b):
        return te.compute(a.shape, lambda *index: tvm.tirx.call_pure_extern("float32", "nowhere", a[index]))

    faulty = {"c-asan": reads_past_the_end, "cuda": does_not_compile}.get(name, topi.add)
    stock = tvm.ir.Op.get("relax.subtract").get_attr("FLegalize")

    def legalize(builder, call):
        if MARKS[name] in str(tvm.target.Target.current()):
            return builder.call_te(faulty, *call.args)
        return stock(builder, call)

    tvm.ir.Op.get("relax.subtract").reset_attr("FLegalize")
    register_legalize("relax.subtract", legalize)
