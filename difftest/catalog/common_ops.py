"""What real models are mostly made of, and so what passes and schedules most often treat specially."""

COMMON = """
    add subtract multiply divide maximum minimum negative abs exp log sqrt tanh sigmoid clip astype where less
    greater equal nn.relu sum mean max min argmax cumsum reshape permute_dims expand_dims squeeze flatten
    broadcast_to concat split tile flip strided_slice take nn.pad matmul nn.softmax nn.conv2d nn.max_pool2d
    nn.avg_pool2d
""".split()  # noqa: SIM905
