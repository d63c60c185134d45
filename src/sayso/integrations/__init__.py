"""An agent's governed tools for other frameworks: `pydantic_ai`, `openai_agents` and `langchain`.

Each module imports its framework, which Sayso does not install.
"""
