import filecmp


def same():
    return filecmp.cmp("y.bin", "wanted.bin", shallow=False)


verdict = same()
print("PASSED" if verdict else "FAILED")
