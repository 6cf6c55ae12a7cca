print({}["float16"])
