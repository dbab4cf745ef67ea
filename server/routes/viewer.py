from fastapi import FastAPI


def add_routes(app: FastAPI) -> None:
    pass
