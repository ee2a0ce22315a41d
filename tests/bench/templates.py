"""Builders for the jobs that several families share. Further options are fields of `Job`."""

from tests.bench.job import Job


def create_cast_job(name, source, dtype, load_expression=None, **options):
    """Cast the array `source` to a .pt file. `load_expression` returns it as a tensor (default: .npy)."""
    load_expression = load_expression or f"T(mapped('../{source}'))"
    script = f"torch.save({load_expression}.to(torch.{dtype}), 'out.pt')"
    return Job(name, f"cast ../{source} --to {dtype} -o out.pt", script, **options)


def create_dict_cast_job(name, source, load_expression, **options):
    """Cast every array of `source` to bfloat16. `load_expression` returns a dict of tensors."""
    script = f"torch.save({{k: v.to(torch.bfloat16) for k, v in {load_expression}.items()}}, 'out.pt')"
    return Job(name, f"cast ../{source} --to bfloat16 -o out.pt", script, **options)


def create_ragged_job(name, source, load_expression):
    """Convert ragged rows to values and lengths. `load_expression` returns a sequence of arrays."""
    script = f"rows = {load_expression}; lengths = torch.tensor([len(row) for row in rows])"
    script += "; torch.save(dict(values=T(np.concatenate(rows)), lengths=lengths), 'out.pt')"
    return Job(name, f"convert ../{source} -o out.pt", script)
