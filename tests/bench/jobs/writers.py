"""Each output format other than .pt."""

from tests.bench.job import Job

HDF5_SCRIPT = (
    "with h5py.File('out.h5', 'w') as f:\n for k, v in model.items(): f.create_dataset(k, data=v.numpy(){})"
)


def create_export_job(name, suffix, save_statement, flags=""):
    script = f"model = torch.load('../model.pt', mmap=True)\n{save_statement}"
    return Job(name, f"convert ../model.pt -o out.{suffix} {flags}", script)


JOBS = [
    create_export_job("write-safetensors", "safetensors", "st.save_file(model, 'out.safetensors')"),
    create_export_job("write-npz", "npz", "np.savez('out.npz', **{k: v.numpy() for k, v in model.items()})"),
    create_export_job("write-hdf5", "h5", HDF5_SCRIPT.format("")),
    create_export_job(
        "write-hdf5-gzip", "h5", HDF5_SCRIPT.format(", compression=1, shuffle=True"), "--compress gzip"
    ),
    Job(
        "write-npy",
        "cast ../large.npy --to float16 -o out.npy",
        "np.save('out.npy', mapped('../large.npy').astype(np.float16))",
    ),
]
